"""Turn a locked cell into a plain folder, with no root and no engine. Nothing here runs what it installs."""
