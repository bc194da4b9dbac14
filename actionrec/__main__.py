from actionrec.cli import main

main()
