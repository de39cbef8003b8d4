"""The only code that imports Ray. Import `runtime` first: it decides how Ray is set up."""
