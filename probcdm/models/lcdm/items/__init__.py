"""How the attributes that an item needs give its chance of a right answer."""
