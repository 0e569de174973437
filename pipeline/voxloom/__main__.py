from voxloom.cli.app import main

main()
