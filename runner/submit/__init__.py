"""Checks a job here and runs it elsewhere: writes plain files, then calls the target's own command line."""
