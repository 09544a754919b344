"""The plugins that come with agentnb."""
