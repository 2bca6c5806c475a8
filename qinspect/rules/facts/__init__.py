"""What several rules need to know about a graph, worked out once. There are no rules here."""
