"""From raw tasks to a `Model`. `learning.learn` is the one way in."""
