from gsure_plugins.cli import main

main()
