"""How the processes of a command start, get their devices, find each other and end."""
