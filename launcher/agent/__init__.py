"""What runs on the target outside a sandbox. The launcher imports it too.

It needs only the standard library of Python 3.6, and imports nothing of `launcher` outside this folder.
"""
