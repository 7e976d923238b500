from tunnel_slam.cli.main import main

main()
