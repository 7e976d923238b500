"""Registration of any scene, at any scale and pose, from its shape alone."""
