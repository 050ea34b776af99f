"""The LCDM family: binary attributes, item rules and a structure."""
