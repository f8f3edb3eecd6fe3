from dbmcp.cli.main import main

main()
