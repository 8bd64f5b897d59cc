"""Back ends. They run or print lowered modules, and never decide what is legal."""
