"""How closely a student follows its teacher: measured, as figures, and in plain words."""
