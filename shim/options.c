#include "options.h"

#include <strings.h>

#include "protocol.h"

#define BLANKS " \t\r"

/*
 * The table that containerd sends when it names no file. ConfigPath is empty then, and the form of
 * cgroupsPath tells all that SystemdCgroup would.
 */
static int refuse_table(const ProtobufCBinaryData *toml, struct bh_err *err)
{
	bh_auto(bh_freep) char *text =
		bh_format("%.*s", (int)toml->len, toml->len ? (const char *)toml->data : "");

	for (char *rest = text, *key; (key = strsep(&rest, "\n"));) {
		key += strspn(key, BLANKS);
		key[strcspn(key, BLANKS "=#")] = '\0';
		if (*key && strcasecmp(key, "ConfigPath") != 0 &&
		    strcasecmp(key, "SystemdCgroup") != 0)
			return bh_refuse(
				err, EINVAL,
				"the runtime has no option %s: put settings in a file, and name it with ConfigPath",
				key);
	}
	return 0;
}

static int refuse_malformed(const Task__Any *any, struct bh_err *err)
{
	return bh_refuse(err, EINVAL, "the runtime's options are not a valid %s", any->type_url);
}

static int parse_generic(const Task__Any *any, struct options *out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Task__RuntimeOptions *given =
		wire_unpack(&task__runtime_options__descriptor, any->value.data, any->value.len);

	if (!given)
		return refuse_malformed(any, err);
	if (*given->config_path)
		out->config_path = bh_strdup(given->config_path);
	return refuse_table(&given->config_body, err);
}

static int parse_runc(const Task__Any *any, struct options *out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Task__RuncOptions *given =
		wire_unpack(&task__runc_options__descriptor, any->value.data, any->value.len);

	if (!given)
		return refuse_malformed(any, err);
	if (*given->shim_cgroup || *given->binary_name || *given->root)
		return bh_refuse(err, EINVAL, "the option %s is not supported",
				 *given->shim_cgroup ? "ShimCgroup"
				 : *given->root	     ? "Root"
						     : "BinaryName");
	out->systemd_cgroup = given->systemd_cgroup;
	out->no_new_keyring = given->no_new_keyring;
	return 0;
}

int options_parse(const Task__Any *any, struct options *out, struct bh_err *err)
{
	const char *type;

	if (!any || any->value.len == 0)
		return 0;
	type = strrchr(any->type_url, '/');
	type = type ? type + 1 : any->type_url;
	if (bh_streq(type, "runtimeoptions.v1.Options") ||
	    bh_streq(type, "cri.runtimeoptions.v1.Options"))
		return parse_generic(any, out, err);
	if (bh_streq(type, "containerd.runc.v1.Options"))
		return parse_runc(any, out, err);
	return bh_refuse(err, EINVAL, "the runtime takes no options of type %s", any->type_url);
}

void options_free(struct options *options)
{
	free(options->config_path);
}
