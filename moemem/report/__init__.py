"""Show results. No arithmetic."""
