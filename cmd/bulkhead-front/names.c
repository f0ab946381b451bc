#include "names.h"

#include "base/alloc.h"
#include "base/message.h"
#include "protocol/serve_launch.h"

static const Serve__Tag *find_tag(const struct response *response, const char *name)
{
	const Serve__Tags *tags = response->reply;

	for (size_t i = 0; tags && i < tags->n_tags; i++)
		if (bh_streq(tags->tags[i]->name, name))
			return tags->tags[i];
	return NULL;
}

/* A tie goes to the lower number, so that all who ask agree. */
static const struct response *find_newest(const struct survey *survey, const char *name)
{
	const struct response *newest = NULL;
	int64_t newest_ns = INT64_MIN;

	for (size_t i = 0; i < survey->count; i++) {
		const Serve__Tag *tag = find_tag(&survey->responses[i], name);

		if (tag && tag->created_ns > newest_ns) {
			newest = &survey->responses[i];
			newest_ns = tag->created_ns;
		}
	}
	return newest;
}

/* It names the copy by its time, since that replica may have saved a newer one meanwhile. */
static void evict(uint32_t self, uint32_t number, Serve__Call call, const Serve__Tag *tag)
{
	const struct ttrpc_request request = { &serve__broker__descriptor, "RemoveReplaced",
					       &call };
	bh_auto(bh_freep) char *id = bh_format("%s:%s", call.id, tag->name);
	Serve__Query query = SERVE__QUERY__INIT;
	struct bh_err ignored; /* the next survey tries again */

	query.has_until_ns = true;
	query.until_ns = tag->created_ns;
	call.id = id;
	call.query = &query;
	survey_ask(self, number, &request, NULL, &ignored);
}

static void evict_replaced(uint32_t self, const Serve__Call *call, const struct survey *survey,
			   const struct response *response)
{
	Serve__Tags *tags = response->reply;

	for (size_t i = tags ? tags->n_tags : 0; i-- > 0;) {
		if (find_newest(survey, tags->tags[i]->name) == response)
			continue;
		evict(self, response->number, *call, tags->tags[i]);
		bh_message_free(tags->tags[i]);
		tags->tags[i] = tags->tags[--tags->n_tags];
	}
}

int names_survey(uint32_t self, const Serve__Call *call, const char *id, bool hurries,
		 struct survey *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *name = bh_format("%.*s", (int)strcspn(id ?: "", ":"), id ?: "");
	Serve__Call asked = SERVE__CALL__INIT;
	const struct ttrpc_request request = { &serve__broker__descriptor, "ListTags", &asked };

	asked.key = call->key;
	asked.peer = call->peer;
	asked.id = name;
	if (survey_take(self, &request, hurries, out, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < out->count; i++)
		evict_replaced(self, &asked, out, &out->responses[i]);
	return 0;
}

const struct response *names_holder(const struct survey *survey, const char *id)
{
	const char *colon = strchr(id ?: "", ':');

	return find_newest(survey, colon ? colon + 1 : SERVE_DEFAULT_TAG);
}

static int compare(const void *a, const void *b)
{
	return strcmp((*(Serve__Tag *const *)a)->name, (*(Serve__Tag *const *)b)->name);
}

Serve__Tags *names_merge(const struct survey *survey)
{
	Serve__Tags *all = bh_message_new(&serve__tags__descriptor);

	for (size_t i = 0; i < survey->count; i++) {
		const Serve__Tags *part = survey->responses[i].reply;

		for (size_t k = 0; part && k < part->n_tags; k++) {
			all->tags = bh_realloc(all->tags, all->n_tags + 1, sizeof(void *));
			all->tags[all->n_tags++] = bh_message_copy(part->tags[k]);
		}
	}
	if (all->n_tags > 0)
		qsort(all->tags, all->n_tags, sizeof(void *), compare);
	return all;
}
