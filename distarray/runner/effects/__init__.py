"""What a program does to the world, done once; what it learns of it, learnt alike."""
