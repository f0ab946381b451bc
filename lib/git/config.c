#include "git/config.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "confined/confined.h"

#define TIMEOUT_MS 60000
#define LISTING_SIZE_MAX (64 * BH_MIB)

void git_config_split(struct git_config *config)
{
	struct bh_reader listing = { config->text.data, config->text.size };
	size_t room = 0;

	while (listing.left > 0) {
		char *entry = (char *)bh_read_string(&listing), *key;

		if (!entry) {
			config->malformed = true;
			return;
		}
		if (config->count == room) {
			room = 2 * room + 16;
			config->settings =
				bh_realloc(config->settings, room, sizeof(struct git_setting));
		}
		key = strsep(&entry, "\n");
		config->settings[config->count++] = (struct git_setting){ key, entry };
	}
}

int git_config_parse(const void *data, size_t size, struct git_config *out, struct bh_err *err)
{
	const struct confined_job job = {
		.argv = (const char *[]){ "git", "config", "--file", "/3", "--no-includes",
					  "--list", "-z", NULL },
		.files = { { data, size } },
		.file_count = 1,
		.deadline_ms = bh_deadline_ms(TIMEOUT_MS),
	};
	int status = size > 0 ? confined_run(&job, LISTING_SIZE_MAX, &out->text, err) : 0;

	if (status < 0)
		return status;
	out->malformed = status != 0 || (size > 0 && memchr(data, '\0', size));
	git_config_split(out);
	return 0;
}

void git_config_free(struct git_config *config)
{
	free(config->settings);
	bh_buf_free(&config->text);
	*config = (struct git_config){ 0 };
}

const struct git_setting *git_config_find(const struct git_config *config, const char *key)
{
	for (size_t i = config->count; i-- > 0;)
		if (bh_streq(config->settings[i].key, key))
			return &config->settings[i];
	return NULL;
}

bool git_key_is(const char *key, const char *form)
{
	const char *key_first = strchr(key, '.'), *key_last = strrchr(key, '.');
	const char *form_first = strchr(form, '.'), *form_last = strrchr(form, '.');

	return key_first && strncmp(key, form, form_first - form + 1) == 0 &&
	       (key_first == key_last) == (form_first == form_last) &&
	       (bh_streq(form_last, ".*") || bh_streq(key_last, form_last));
}
