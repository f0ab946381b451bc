#include "manifest.h"

#include "digest.h"
#include "json/json.h"

#define SCHEMA_VERSION 2
#define ARCHITECTURE "amd64"

static int check_digest(const char *text, struct bh_err *err)
{
	if (!digest_is_well_formed(text))
		return bh_refuse(err, EINVAL, "\"%.100s\" is not a SHA-256 digest", text);
	return 0;
}

int manifest_parse(const struct bh_buf *text, Manifest__Manifest **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Manifest__Manifest *manifest = NULL;

	if (json_decode(bh_buf_text(text), text->size, &manifest__manifest__descriptor, 0,
			&manifest, err) < 0)
		return bh_err_result(err);
	if (manifest->schema_version != SCHEMA_VERSION || !manifest->config)
		return bh_refuse(
			err, ENOTSUP,
			"it is not that of an OCI image, or of a Docker image of schema 2");
	if (manifest->n_layers > MANIFEST_LAYERS_MAX)
		return bh_refuse(err, E2BIG, "it has more than %d layers", MANIFEST_LAYERS_MAX);
	if (check_digest(manifest->config->digest, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < manifest->n_layers; i++)
		if (check_digest(manifest->layers[i]->digest, err) < 0)
			return bh_err_result(err);
	*out = bh_take(&manifest);
	return 0;
}

static bool is_unset_or(const char *value, const char *wanted)
{
	return !value || !*value || bh_streq(value, wanted);
}

int manifest_parse_config(const struct bh_buf *text, size_t layer_count, Manifest__Config **out,
			  struct bh_err *err)
{
	bh_auto(bh_message_freep) Manifest__Config *config = NULL;

	if (json_decode(bh_buf_text(text), text->size, &manifest__config__descriptor, 0, &config,
			err) < 0)
		return bh_err_result(err);
	if (!is_unset_or(config->os, "linux") || !is_unset_or(config->architecture, ARCHITECTURE))
		return bh_refuse(
			err, ENOEXEC,
			"the image is for %.32s/%.32s, and a sandbox runs linux/" ARCHITECTURE,
			config->os ?: "linux", config->architecture ?: ARCHITECTURE);
	if (!config->rootfs || config->rootfs->n_diff_ids != layer_count)
		return bh_refuse(err, EINVAL, "it does not list the manifest's %zu layers",
				 layer_count);
	for (size_t i = 0; i < layer_count; i++)
		if (check_digest(config->rootfs->diff_ids[i], err) < 0)
			return bh_err_result(err);
	*out = bh_take(&config);
	return 0;
}
