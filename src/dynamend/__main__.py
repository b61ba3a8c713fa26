from dynamend.cli.main import main

main()
