"""A node's container under enroot and Apptainer, which have no daemon to unpack, share and remove it."""
