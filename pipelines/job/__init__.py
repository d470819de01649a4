"""The Beam job: its graph, its runners, and what carries errors and progress back."""
