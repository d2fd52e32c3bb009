"""Files that gpupca makes: outputs that are whole or absent, model archives, temporary copies."""
