"""Checks that catch the mistakes that inflate few-shot results."""
