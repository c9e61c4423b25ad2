"""What every HTML report shares: the page, its style, and plots that stay legible on a phone."""
