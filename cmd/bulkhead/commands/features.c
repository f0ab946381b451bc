#include "commands.h"
#include "json/json.h"
#include "oci/documents.h"

static int features_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(bh_freep) char *json = oci_features_json(JSON_PRETTY);

	fputs(json, stdout);
	return 0;
}

const struct cli_command cmd_features = {
	.name = "features",
	.summary = "list the parts of the OCI spec that work, as JSON",
	.run = features_run,
};
