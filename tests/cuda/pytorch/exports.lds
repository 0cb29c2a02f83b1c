{ global: PyInit__native; FritTest*; local: *; };
