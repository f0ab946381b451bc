/* containerd-shim-bulkhead-v2, the runtime io.containerd.bulkhead.v2. */
#include <getopt.h>
#include <stdio.h>

#include "base/file.h"
#include "base/log.h"
#include "invocation.h"
#include "json/json.h"
#include "oci/documents.h"
#include "protocol.h"

#define PROGRAM "containerd-shim-bulkhead-v2"
#define RUNTIME_TYPE "io.containerd.bulkhead.v2"
#define FEATURES_TYPE "types.containerd.io/opencontainers/runtime-spec/1/features/Features"
#define USAGE_STATUS 2

static const char usage[] =
	"Usage: " PROGRAM
	" -namespace NAME -address SOCKET -id ID [-bundle DIR] [-debug] start|delete\n"
	"       " PROGRAM " -info | -version | features\n"
	"\n"
	"containerd and CRI-O run this for the runtime " RUNTIME_TYPE ".\n";

/* Go's flags: one dash or two. */
static const struct option flags[] = {
	{ "address", required_argument, NULL, 'a' },
	{ "bundle", required_argument, NULL, 'b' },
	{ "debug", no_argument, NULL, 'd' },
	{ "help", no_argument, NULL, 'h' },
	{ "id", required_argument, NULL, 'i' },
	{ "info", no_argument, NULL, 'I' },
	{ "namespace", required_argument, NULL, 'n' },
	{ "publish-binary", required_argument, NULL, 'p' }, /* events go over ttrpc instead */
	{ "version", no_argument, NULL, 'v' },
	{ 0 },
};

/* NULL if stdin holds no such message. */
static void *read_stdin(const ProtobufCMessageDescriptor *descriptor)
{
	bh_auto(bh_buf_free) struct bh_buf input = { 0 };
	struct bh_err ignored;

	if (isatty(STDIN_FILENO) ||
	    bh_read_fd(STDIN_FILENO, TTRPC_BODY_MAX, &input, &ignored) < 0 || input.size == 0)
		return NULL;
	return wire_unpack(descriptor, input.data, input.size);
}

static int print_info(void)
{
	bh_auto(bh_message_freep) Task__Any *options = read_stdin(&task__any__descriptor);
	Task__RuntimeInfo__Version version = TASK__RUNTIME_INFO__VERSION__INIT;
	bh_auto(bh_freep) char *json = oci_features_json(0);
	Task__RuntimeInfo info = TASK__RUNTIME_INFO__INIT;
	Task__Any features = TASK__ANY__INIT;
	ProtobufCBinaryData packed;
	int result;

	version.version = BULKHEAD_VERSION;
	features.type_url = FEATURES_TYPE;
	features.value = (ProtobufCBinaryData){ strlen(json), (uint8_t *)json };
	info.name = RUNTIME_TYPE;
	info.version = &version;
	info.options = options;
	info.features = &features;
	packed = wire_pack(&info);
	result = bh_write_all(STDOUT_FILENO, packed.data, packed.len);
	free(packed.data);
	return result < 0;
}

static int print(const char *text)
{
	return bh_write_all(STDOUT_FILENO, text, strlen(text)) < 0;
}

static int print_features(void)
{
	bh_auto(bh_freep) char *json = oci_features_json(JSON_PRETTY);

	return print(json);
}

static int misuse(void)
{
	fputs(usage, stderr);
	return USAGE_STATUS;
}

/*
 * containerd 2.3 sends these parameters beside the flags, which it means to drop. Older releases
 * send another message, which has no field with socket_dir's number.
 */
static void apply_params(const Task__BootstrapParams *params, struct invocation *invocation)
{
	if (!*invocation->id)
		*invocation = (struct invocation){ params->instance_id, params->name_space, ".",
						   params->grpc_address, params->ttrpc_address };
	invocation->socket_dir = params->socket_dir;
}

static int act(const char *action, struct invocation *invocation)
{
	bh_auto(bh_message_freep) Task__BootstrapParams *params = NULL;
	bool start = bh_streq(action, "start");
	struct bh_err err;

	if (bh_streq(action, "features"))
		return print_features();
	if (start && (params = read_stdin(&task__bootstrap_params__descriptor)))
		apply_params(params, invocation);
	if ((!start && !bh_streq(action, "delete")) || !*invocation->id || !*invocation->name_space)
		return misuse();
	if ((start ? invocation_start : invocation_delete)(invocation, &err) == 0)
		return 0;
	fprintf(stderr, PROGRAM ": %s %s: %s\n", action, invocation->id, err.text);
	return 1;
}

int main(int argc, char **argv)
{
	struct invocation invocation = { "", "", ".", "", getenv("TTRPC_ADDRESS") ?: "", "" };
	int flag;

	bh_log_config.level = BH_LOG_INFO;
	while ((flag = getopt_long_only(argc, argv, "+hv", flags, NULL)) != -1) {
		switch (flag) {
		case 'a':
			invocation.caller_address = optarg;
			break;
		case 'b':
			invocation.bundle = *optarg ? optarg : ".";
			break;
		case 'd':
			bh_log_config.level = BH_LOG_DEBUG;
			break;
		case 'i':
			invocation.id = optarg;
			break;
		case 'n':
			invocation.name_space = optarg;
			break;
		case 'p':
			break;
		case 'h':
			return print(usage);
		case 'I':
			return print_info();
		case 'v':
			return print(PROGRAM " version " BULKHEAD_VERSION "\n");
		default:
			return misuse();
		}
	}
	return optind == argc - 1 ? act(argv[optind], &invocation) : misuse();
}
