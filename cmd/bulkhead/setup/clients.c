#include "setup/clients.h"

#include "base/alloc.h"
#include "base/log.h"
#include "json/tree.h"

#define SHIM_TYPE "io.containerd.bulkhead.v2"

/* Our part of a TOML file lies between these lines, so that a later run can replace it. */
#define BLOCK_START "# Start of the settings from `bulkhead setup`, which rewrites them."
#define BLOCK_END "# End of the settings from `bulkhead setup`."

/* Returns NULL if the text is not JSON. */
static struct json_node *parse_json(const char *text)
{
	struct bh_err ignored;

	return json_tree_parse(bh_skip_prefix(text, BH_BYTE_ORDER_MARK) ?: text, &ignored);
}

char *setup_script(const char *const *words, size_t count)
{
	bh_auto(bh_buf_free) struct bh_buf line = { 0 };

	for (size_t i = 0; i < count; i++) {
		bh_buf_printf(&line, " '");
		for (const char *c = words[i]; *c; c++)
			bh_buf_printf(&line, *c == '\'' ? "'\\%c'" : "%c", *c);
		bh_buf_printf(&line, "'");
	}
	return bh_format("#!/bin/sh\n# From `bulkhead setup`, which rewrites it.\nexec%s \"$@\"\n",
			 bh_buf_text(&line));
}

static char *script_with_arguments(const char *path, struct json_node *arguments)
{
	size_t count = json_node_count(arguments);
	bh_auto(bh_freep) const char **words = bh_alloc(1 + count, sizeof(char *));

	words[0] = path;
	for (size_t i = 0; i < count; i++)
		words[1 + i] = json_node_item_text(arguments, i) ?: "";
	return setup_script(words, 1 + count);
}

char *setup_docker_default_script(const char *daemon_json)
{
	bh_auto(json_tree_freep) struct json_node *root = parse_json(daemon_json);
	const char *name = json_node_text(root, "default-runtime");
	struct json_node *runtime = json_node_get(json_node_get(root, "runtimes", JSON_NODE_OBJECT),
						  name, JSON_NODE_OBJECT);
	const char *path = json_node_text(runtime, "path") ?: "";
	const char *type = json_node_text(runtime, "runtimeType") ?: name ?: "";
	const char *config =
		json_node_text(json_node_get(runtime, "options", JSON_NODE_OBJECT), "ConfigPath");

	if (bh_streq(type, SHIM_TYPE) || bh_streq(basename(type), SETUP_SHIM)) {
		bh_auto(bh_freep) char *beside =
			bh_format("%.*sbulkhead", (int)(basename(type) - type), type);

		return setup_script((const char *[]){ beside, "--config", config }, config ? 3 : 1);
	}
	if (*path && (bh_skip_prefix(basename(path), "bulkhead") || bh_streq(name, "bulkhead")))
		return script_with_arguments(
			path, json_node_get(runtime, "runtimeArgs", JSON_NODE_ARRAY));
	return NULL;
}

char *setup_docker_pid_file(const char *daemon_json)
{
	bh_auto(json_tree_freep) struct json_node *root = parse_json(daemon_json);

	return bh_strdup(json_node_text(root, "pidfile") ?: "/var/run/docker.pid");
}

/* Appends --policy to the runtime's arguments. The last one counts, so the others can stay. */
static int set_docker_policy(struct json_node *runtime, const char *policy, struct bh_err *err)
{
	struct json_node *arguments = json_node_ensure(runtime, "runtimeArgs", JSON_NODE_ARRAY);
	size_t count = json_node_count(arguments);

	if (!arguments)
		return bh_refuse(err, EINVAL, "runtimeArgs is not an array: correct it");
	if (count >= 2 && bh_streq(json_node_item_text(arguments, count - 2), "--policy") &&
	    bh_streq(json_node_item_text(arguments, count - 1), policy))
		return 0;
	json_node_append_text(arguments, "--policy");
	json_node_append_text(arguments, policy);
	return 0;
}

static int set_docker_default(const char *old, struct json_node *root,
			      const struct setup_runtime *wanted, struct bh_err *err)
{
	bh_auto(bh_freep) char *present = setup_docker_default_script(old);
	struct json_node *name = json_node_ensure(root, "default-runtime", JSON_NODE_STRING);

	if (!name)
		return bh_refuse(err, EINVAL, "default-runtime is not a string: correct it");
	/* A default that is already bulkhead may have a policy, which it must not lose. */
	if (!present || wanted->policy)
		json_node_set_text(name, wanted->name);
	return 0;
}

/* The shim takes no flags, so a runtime that has any stays with the program. */
static int set_docker_program(struct json_node *runtime, const struct setup_runtime *wanted,
			      struct bh_err *err)
{
	const char *type = json_node_text(runtime, "runtimeType");
	bool has_flags = wanted->policy ||
			 json_node_count(json_node_get(runtime, "runtimeArgs", JSON_NODE_ARRAY));
	bool is_shim = wanted->shim && !has_flags;
	const char *key = is_shim ? "runtimeType" : "path";
	struct json_node *value;

	if (type && !has_flags &&
	    (bh_streq(type, SHIM_TYPE) || bh_streq(basename(type), SETUP_SHIM)))
		return 0;
	if (json_node_get(runtime, "runtimeType", JSON_NODE_ANY))
		return bh_refuse(err, EEXIST,
				 "runtimes.%s already has a runtimeType: remove that runtime first",
				 wanted->name);
	value = json_node_ensure(runtime, key, JSON_NODE_STRING);
	if (!value)
		return bh_refuse(
			err, EINVAL,
			"runtimes.%s.%s cannot be set, since part of it has another type: correct that",
			wanted->name, key);
	json_node_set_text(value, is_shim ? wanted->shim : wanted->path);
	if (is_shim) {
		json_node_remove(runtime, "path");
		json_node_remove(runtime, "runtimeArgs");
	}
	return 0;
}

static int merge_docker(const char *old, const struct setup_runtime *wanted, struct bh_buf *out,
			struct bh_err *err)
{
	bool blank = !old[strspn(old, " \t\r\n")];
	bh_auto(json_tree_freep) struct json_node *root = json_tree_parse(blank ? "{}" : old, err);
	struct json_node *runtime =
		json_node_ensure(json_node_ensure(root, "runtimes", JSON_NODE_OBJECT), wanted->name,
				 JSON_NODE_OBJECT);

	if (!root || set_docker_program(runtime, wanted, err) < 0 ||
	    (wanted->policy && set_docker_policy(runtime, wanted->policy, err) < 0) ||
	    (wanted->is_default && set_docker_default(old, root, wanted, err) < 0))
		return bh_err_result(err);
	return json_tree_write(root, out, err);
}

/* Whether a line has these whole parts of a dotted key, however they are quoted or spaced. */
static bool toml_mentions(const char *text, const char *parts)
{
	bh_auto(bh_freep) char *wanted = bh_format(".%s.", parts);
	bh_auto(bh_buf_free) struct bh_buf keys = { 0 };

	bh_buf_append(&keys, ".", 1);
	for (; *text; text++) {
		if (*text == '#')
			text += strcspn(text, "\n") - 1;
		else if (strchr("[]=\n", *text))
			bh_buf_append(&keys, "..", 2);
		else if (!strchr(" \t\r\"'", *text))
			bh_buf_append(&keys, text, 1);
	}
	return strstr(bh_buf_text(&keys), wanted);
}

/* A TOML file, around our block. */
struct toml {
	char *before;
	const char *after;
};

static void toml_free(struct toml *toml)
{
	free(toml->before);
}

static bool toml_has(const struct toml *toml, const char *parts)
{
	return toml_mentions(toml->before, parts) || toml_mentions(toml->after, parts);
}

/* Splits a file around our block, and refuses one that defines the block's table elsewhere. */
static int toml_split(const char *old, const char *table, struct toml *out, struct bh_err *err)
{
	const char *start = strstr(old, BLOCK_START),
		   *end = start ? strstr(start, BLOCK_END) : NULL;
	int size = (int)(start ? (size_t)(start - old) : strlen(old));

	if (start && !end)
		return bh_refuse(
			err, EINVAL,
			"the block from an earlier setup has lost its last line: remove the block");
	out->before = bh_format("%.*s%s", size, old, size && old[size - 1] != '\n' ? "\n" : "");
	out->after = end ? end + strcspn(end, "\n") : "\n";
	if (toml_has(out, table))
		return bh_refuse(err, EEXIST, "it already has settings for %s: edit those", table);
	return 0;
}

/* Puts the block back in its old place, since keys that follow it belong to its last table. */
static void toml_join(const struct toml *toml, const char *block, struct bh_buf *out)
{
	bh_buf_printf(out, "%s" BLOCK_START "\n%s" BLOCK_END "%s", toml->before, block,
		      toml->after);
}

static int merge_toml(const char *old, const char *table, const char *block, struct bh_buf *out,
		      struct bh_err *err)
{
	bh_auto(toml_free) struct toml toml = { 0 };

	if (toml_split(old, table, &toml, err) < 0)
		return bh_err_result(err);
	toml_join(&toml, block, out);
	return 0;
}

static int merge_podman(const char *old, const struct setup_runtime *runtime, struct bh_buf *out,
			struct bh_err *err)
{
	bh_auto(bh_freep) char *block =
		bh_format("[engine.runtimes]\n%s = [\"%s\"]\n", runtime->name, runtime->path);

	return merge_toml(old, "engine.runtimes", block, out, err);
}

static int merge_crio(const char *old, const struct setup_runtime *runtime, struct bh_buf *out,
		      struct bh_err *err)
{
	bh_auto(bh_freep) char *block = bh_format("[crio.runtime.runtimes.bulkhead]\n"
						  "runtime_type = \"vm\"\n"
						  "runtime_path = \"%s\"\n"
						  "privileged_without_host_devices = true\n",
						  runtime->path);

	return merge_toml(old, "runtimes.bulkhead", block, out, err);
}

/* Returns the text after "key =" above the first table, or NULL. */
static const char *toml_top_value(const char *text, const char *key)
{
	for (const char *line = text; *line; line += strcspn(line, "\n")) {
		const char *rest;

		line += strspn(line, " \t\r\n");
		if (*line == '[')
			break;
		rest = bh_skip_prefix(line, key);
		if (rest && rest[strspn(rest, " \t")] == '=')
			return strchr(rest, '=') + 1;
	}
	return NULL;
}

/*
 * Whether our block must define runc: before containerd 2.0, naming any runtime drops the built-in
 * one. A definition that we once added stays.
 */
static bool must_define_runc(const char *text, const struct toml *toml)
{
	if (!toml_has(toml, "containerd.runtimes"))
		return true;
	/* The last dot rules out a table beneath it, such as its options. */
	return toml_mentions(text, "runtimes.runc.") && !toml_has(toml, "runtimes.runc.");
}

static void warn_of_imports(const char *text)
{
	const char *imports = toml_top_value(text, "imports") ?: "]";

	if (imports[strspn(imports, "[ \t\r\n")] != ']')
		bh_warn("if a file in \"imports\" has settings for CRI, they may replace these: name that file with --file");
}

static int merge_containerd(const char *old, const struct setup_runtime *runtime,
			    struct bh_buf *out, struct bh_err *err)
{
	const char *text = *old ? old : "version = 2\n";
	long version = strtol(toml_top_value(text, "version") ?: "1", NULL, 10);
	const char *plugin = version == 1   ? "cri"
			     : version == 2 ? "\"io.containerd.grpc.v1.cri\""
					    : "\"io.containerd.cri.v1.runtime\"";
	bh_auto(bh_buf_free) struct bh_buf block = { 0 };
	bh_auto(toml_free) struct toml toml = { 0 };

	if (toml_split(text, "runtimes.bulkhead", &toml, err) < 0)
		return bh_err_result(err);
	warn_of_imports(text);
	if (version < 3 && must_define_runc(text, &toml))
		bh_buf_printf(&block,
			      "[plugins.%s.containerd.runtimes.runc]\n"
			      "runtime_type = \"io.containerd.runc.v2\"\n",
			      plugin);
	bh_buf_printf(&block,
		      "[plugins.%s.containerd.runtimes.bulkhead]\n"
		      "runtime_type = \"" SHIM_TYPE "\"\n"
		      "runtime_path = \"%s\"\n"
		      "pod_annotations = [\"io.bulkhead.*\"]\n"
		      "privileged_without_host_devices = true\n",
		      plugin, runtime->path);
	toml_join(&toml, bh_buf_text(&block), out);
	return 0;
}

static const struct setup_client clients[] = {
	{ "containerd", "/etc/containerd/config.toml", SETUP_SHIM, "systemctl restart containerd",
	  merge_containerd },
	{ "crio", "/etc/crio/crio.conf.d/50-bulkhead.conf", SETUP_SHIM, "systemctl restart crio",
	  merge_crio },
	{ "docker", SETUP_DOCKER_FILE, "bulkhead", "systemctl reload docker", merge_docker },
	{ "podman", "/etc/containers/containers.conf.d/50-bulkhead.conf", "bulkhead", NULL,
	  merge_podman },
};

const struct setup_client *setup_find_client(const char *name)
{
	for (size_t i = 0; i < bh_countof(clients); i++)
		if (bh_streq(clients[i].name, name))
			return &clients[i];
	return NULL;
}
