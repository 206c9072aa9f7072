from upcvx.cli import main

main()
