"""The user's own equation plus a learned remainder."""
