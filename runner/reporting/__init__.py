"""What people look at: the plan in words, pictures, and the HTML report."""
