# The templates that come with bulkhead serve. Tests have no network, so a fixture builds their image.

load ../lib/helpers
load ../lib/sandbox
load ../lib/serve

teardown() {
	serve_teardown
}

@test "the shipped templates are warmed once, and run code for E2B's SDK" {
	bulkhead image pull --quiet --name served/debian-1 "docker-archive:$(fixture serve_image_folder)/image.tar" >/dev/null 3>&- 4>&-
	prepare_site
	rt serve --prepare --cpus 1 --memory 512m
	start_server --no-templates=false --memory 512m --allow api.test
	assert_equal "$(<server.log)" ''
	sdk templates.js
}

@test "mcp shares those templates with a server beside it, and gives plots as images" {
	bulkhead image pull --quiet --name served/debian-1 "docker-archive:$(fixture serve_image_folder)/image.tar" >/dev/null 3>&- 4>&-
	rt mcp --prepare --cpus 1 --memory 512m
	start_server --no-templates=false --memory 512m
	assert_equal "$(<server.log)" ''
	RUNTIME=$RUNTIME sdk mcp-code.js
}
