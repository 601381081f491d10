from conceptray.cli import main

main()
