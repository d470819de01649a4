"""Sources, selection, partitioners and the Beam job."""
