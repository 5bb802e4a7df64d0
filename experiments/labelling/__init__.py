"""The parts of the commands that label, score and inspect a user's own inputs."""
