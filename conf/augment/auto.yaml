# What is safe for the task; the plan shows it.
kind: auto
