/* Replica 0 of three, whose brokers are scripted. */
#include "route.h"

#include "base/alloc.h"
#include "base/message.h"
#include "base/thread.h"
#include "peer.h"
#include "protocol/serve_page.h"
#include "unit.h"

#define ID "iaaaaaaaaaaaaaaaaaaaaaaa"
#define COUNT 3

static struct replica {
	int refusal; /* of every call but those that find something */
	bool finds, hangs;
	int64_t tags[3];  /* when each of tag_names was saved here, or 0 */
	int64_t times[8]; /* of its sandboxes, up to a 0 */
} replicas[COUNT];

static char *const tag_names[] = { "a", "default", "z" };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct bh_buf visits; /* the numbers that were called, but to find something */
static Serve__Call call;
static Serve__Body body;
static Serve__BuildCall build;
static struct bh_err err;

static int reset(void **unused)
{
	memset(replicas, 0, sizeof(replicas));
	bh_buf_free(&visits);
	serve__call__init(&call);
	serve__body__init(&body);
	serve__build_call__init(&build);
	call.body = &body;
	call.key = "b"; /* whose CRC leaves 2 */
	return 0;
}

static int list(uint32_t number, const Serve__Query *query, Serve__Page **out, struct bh_err *error)
{
	bh_auto(page_free) struct page page = { 0 };

	for (const int64_t *time = replicas[number].times; *time; time++) {
		Serve__Sandbox *sandbox = bh_message_new(&serve__sandbox__descriptor);

		sandbox->id = bh_format("%d.%u", (int)*time, number);
		sandbox->tenancy = bh_message_new(&serve__tenancy__descriptor);
		sandbox->tenancy->network = bh_message_new(&serve__network__descriptor);
		sandbox->tenancy->started_ns = *time;
		page_add(&page, *time, sandbox->id, sandbox);
	}
	*out = bh_message_new(&serve__page__descriptor);
	return page_cut(&page, query, &(*out)->sandboxes, &(*out)->n_sandboxes, &(*out)->next_token,
			error);
}

static int list_tags(uint32_t number, Serve__Tags **out, struct bh_err *error)
{
	Serve__Tag tags[bh_countof(tag_names)], *found[bh_countof(tag_names)];
	Serve__Tags reply = SERVE__TAGS__INIT;

	reply.tags = found;
	for (size_t i = 0; i < bh_countof(tags); i++) {
		serve__tag__init(&tags[i]);
		tags[i].name = tags[i].build_id = tag_names[i];
		tags[i].created_ns = replicas[number].tags[i];
		if (tags[i].created_ns)
			found[reply.n_tags++] = &tags[i];
	}
	if (reply.n_tags == 0)
		return bh_refuse(error, ENOENT, "no tags");
	*out = bh_message_copy(&reply);
	return 0;
}

static int remove_replaced(uint32_t number, const Serve__Call *asked)
{
	for (size_t i = 0; i < bh_countof(tag_names); i++)
		if (bh_streq(bh_skip_prefix(asked->id, "app:"), tag_names[i]) &&
		    replicas[number].tags[i] <= asked->query->until_ns)
			replicas[number].tags[i] = 0;
	return 0;
}

int peer_call(uint32_t number, const struct ttrpc_request *request, void *reply,
	      struct bh_err *error)
{
	int refusal = number < COUNT ? replicas[number].refusal : EHOSTUNREACH;
	bh_guard(&lock);

	if (bh_streq(request->method, "ListTags"))
		return refusal == EHOSTUNREACH ? bh_refuse(error, refusal, "lost")
					       : list_tags(number, reply, error);
	if (bh_streq(request->method, "RemoveReplaced"))
		return remove_replaced(number, request->message);
	if (bh_skip_prefix(request->method, "Find"))
		refusal = refusal == EHOSTUNREACH ? refusal : replicas[number].finds ? 0 : ENOENT;
	else
		bh_buf_printf(&visits, "%u", number);
	if (refusal)
		return bh_refuse(error, refusal, "from %u", number);
	if (bh_streq(request->method, "List"))
		return list(number, call.query, reply, error);
	return 0;
}

bool peer_is_hanging(uint32_t number)
{
	return replicas[number].hangs;
}

int broker_call_here(const struct ttrpc_request *request, void *reply, struct bh_err *error)
{
	Serve__Replicas all = SERVE__REPLICAS__INIT;

	if (!bh_streq(request->method, "ListReplicas"))
		return peer_call(0, request, reply, error);
	all.numbers = (uint32_t[]){ 0, 1, 2 };
	all.n_numbers = COUNT;
	*(void **)reply = bh_message_copy(&all);
	return 0;
}

static int send_call(const char *method, const void *message, void *reply)
{
	bh_buf_free(&visits);
	return route_call(0, &(struct ttrpc_request){ &serve__broker__descriptor, method, message },
			  reply, &err);
}

#define assert_route(method, message, result, numbers)                      \
	do {                                                                \
		assert_int_equal(send_call(method, message, NULL), result); \
		assert_string_equal(bh_buf_text(&visits), numbers);         \
	} while (0)

static void refuse(int first, int second, int third)
{
	replicas[0].refusal = first;
	replicas[1].refusal = second;
	replicas[2].refusal = third;
}

static void an_id_names_its_replica(void **unused)
{
	static const char *const others[] = {
		NULL,	 "",	  "base",
		"iaaa",	 ID "01", ID "1000",
		ID "1x", ID "a",  ID "99999999999999999999",
	};
	uint32_t number;

	assert_true(route_replica_of(ID "27", &number) && number == 27);
	assert_true(route_replica_of(ID "999:default", &number) && number == 999);
	assert_true(route_replica_of(ID, &number) && number == 0);
	for (size_t i = 0; i < bh_countof(others); i++)
		assert_false(route_replica_of(others[i], &number));
}

static void a_call_goes_to_its_replica_alone_and_a_lost_one_is_not_missing(void **unused)
{
	call.id = ID "2";
	assert_route("Kill", &call, 0, "2");
	assert_route("CheckKey", &call, 0, "0");
	refuse(0, 0, ENOENT);
	assert_route("Kill", &call, -ENOENT, "2");
	refuse(0, 0, EHOSTUNREACH);
	assert_route("Kill", &call, -EAGAIN, "2");
	call.id = "nonsense";
	assert_route("Kill", &call, 0, "0");
}

static void a_create_tries_each_replica_once_and_gives_the_weightiest_refusal(void **unused)
{
	body.template_id = "base";
	assert_route("Create", &call, 0, "0");
	refuse(EAGAIN, EHOSTUNREACH, 0);
	assert_route("Create", &call, 0, "012");
	refuse(EDQUOT, EHOSTUNREACH, EDQUOT);
	assert_route("Create", &call, -EDQUOT, "012");
	refuse(ENOENT, EHOSTUNREACH, ENOENT);
	assert_route("Create", &call, -EAGAIN, "012");
	refuse(ENOENT, ENOENT, ENOENT);
	assert_route("Create", &call, -ENOENT, "012");
	refuse(EINVAL, 0, 0);
	assert_route("Create", &call, -EINVAL, "0");
}

static void the_newest_of_a_name_counts_and_the_others_go(void **unused)
{
	body.template_id = "app";
	replicas[0] = (struct replica){ .tags = { 1, 5 } };
	replicas[1] = (struct replica){ .tags = { 0, 7 } };
	replicas[2] = (struct replica){ .tags = { 0, 7, 3 } };
	assert_route("Create", &call, 0, "1");
	assert_int_equal(replicas[0].tags[1] + replicas[2].tags[1], 0);
	refuse(0, EAGAIN, 0);
	assert_route("Create", &call, -EAGAIN, "1");
	body.template_id = "app:z";
	refuse(0, EHOSTUNREACH, 0);
	assert_route("Create", &call, 0, "2");
	body.template_id = "app";
	refuse(ENOENT, EHOSTUNREACH, ENOENT);
	assert_route("Create", &call, -EAGAIN, "012");
}

static void a_snapshot_replaces_its_namesake_on_another_replica(void **unused)
{
	call.id = ID "2";
	body.name = "app:a";
	replicas[0].tags[0] = 1;
	replicas[2].tags[0] = 2;
	assert_route("Snapshot", &call, 0, "2");
	assert_int_equal(replicas[0].tags[0], 0);
	assert_int_equal(replicas[2].tags[0], 2);
}

static void a_names_tags_span_replicas_and_need_them_all(void **unused)
{
	bh_auto(bh_message_freep) Serve__Tags *all = NULL;

	call.id = "app";
	body.target = "app:a";
	replicas[1] = (struct replica){ .tags = { 0, 4, 1 } };
	replicas[2] = (struct replica){ .tags = { 2, 3 } };
	assert_works(send_call("ListTags", &call, &all));
	assert_int_equal(all->n_tags, 3);
	for (size_t i = 0; i < 3; i++)
		assert_string_equal(all->tags[i]->name, tag_names[i]);
	assert_int_equal(all->tags[1]->created_ns, 4);
	assert_route("AssignTags", &call, 0, "2");

	refuse(ENOENT, 0, 0);
	assert_works(send_call("RemoveSnapshot", &call, NULL));
	assert_int_equal(visits.size, COUNT);
	refuse(ENOENT, ENOENT, ENOENT);
	assert_int_equal(send_call("RemoveSnapshot", &call, NULL), -ENOENT);
	refuse(EHOSTUNREACH, 0, 0);
	assert_route("RemoveSnapshot", &call, -EAGAIN, "");
	assert_route("RemoveTags", &call, -EAGAIN, "");
	assert_route("ListTags", &call, -EAGAIN, "");
}

static void a_keys_builds_stay_on_one_replica(void **unused)
{
	call.build = &build;
	assert_route("RequestBuild", &call, 0, "2");
	refuse(EHOSTUNREACH, 0, 0);
	assert_route("RequestBuild", &call, -EAGAIN, "");
	replicas[1].finds = true;
	assert_route("RequestBuild", &call, 0, "1");
	assert_route("LinkUpload", &call, 0, "1");
	refuse(ENOENT, 0, ENOENT);
	assert_route("WriteUpload", &call, 0, "01");
	build.part = ID "1";
	assert_route("WriteUpload", &call, 0, "1");
}

static void a_builds_id_names_its_replica_where_its_base_must_be(void **unused)
{
	Serve__Recipe recipe = SERVE__RECIPE__INIT;

	call.id = ID "2"; /* a template's name */
	call.build = &build;
	build.id = "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaaaaa";
	assert_route("GetBuild", &call, 0, "0");
	build.id = "aaaaaaaa-aaaa-4aaa-8aaa-aaaaaaaaa001";
	assert_route("GetBuild", &call, 0, "1");
	build.recipe = &recipe;
	recipe.from_template = "app";
	assert_route("StartBuild", &call, 0, "1");
	replicas[2].tags[1] = 1;
	assert_route("StartBuild", &call, -EINVAL, "");
	assert_contains(err.text, "is on replica 2, and this key's builds run on replica 1");
	build.recipe = NULL;
}

static void a_create_that_may_have_happened_is_not_made_again(void **unused)
{
	refuse(EAGAIN, ECONNRESET, 0);
	assert_route("Create", &call, -EAGAIN, "01");
}

static void a_repeated_create_goes_where_the_first_went(void **unused)
{
	call.idempotency_key = call.key;
	assert_route("Create", &call, 0, "2");
	replicas[2].hangs = true;
	assert_route("Create", &call, 0, "0");
	replicas[1].finds = true;
	assert_route("Create", &call, 0, "1");
}

static void a_signed_url_is_invalid_only_if_every_replica_says_so(void **unused)
{
	Serve__Signature signature = SERVE__SIGNATURE__INIT;
	Serve__Access access = SERVE__ACCESS__INIT;

	access.signature = &signature;
	refuse(EKEYREJECTED, 0, 0);
	assert_route("Check", &access, -EKEYREJECTED, "0");
	refuse(EKEYREJECTED, EHOSTUNREACH, 0);
	assert_route("Check", &access, -EAGAIN, "");
	replicas[2].finds = true;
	assert_route("Check", &access, 0, "2");
}

static void assert_pages(uint32_t limit, bool oldest_first, const char *expected)
{
	bh_auto(bh_buf_free) struct bh_buf seen = { 0 };
	Serve__Query query = SERVE__QUERY__INIT;

	call.query = &query;
	query.has_limit = true;
	query.limit = limit;
	query.oldest_first = oldest_first;
	do {
		bh_auto(bh_message_freep) Serve__Page *page = NULL;

		assert_works(send_call("List", &call, &page));
		for (size_t i = 0; i < page->n_sandboxes; i++)
			bh_buf_printf(&seen, "%s ", page->sandboxes[i]->id);
		bh_buf_printf(&seen, "| ");
		free(query.next_token);
		query.next_token = bh_take(&page->next_token);
	} while (query.next_token);
	call.query = NULL;
	assert_string_equal(bh_buf_text(&seen), expected);
}

static void a_list_is_in_order_across_replicas_and_pages(void **unused)
{
	assert_pages(2, false, "| ");
	replicas[0] = (struct replica){ .times = { 5, 9 } };
	replicas[2] = (struct replica){ .times = { 1, 2, 3, 4, 5 } };
	assert_pages(100, false, "9.0 5.2 5.0 4.2 3.2 2.2 1.2 | ");
	assert_pages(2, false, "9.0 5.2 | 5.0 4.2 | 3.2 2.2 | 1.2 | ");
	assert_pages(5, true, "1.2 2.2 3.2 4.2 5.0 | 5.2 9.0 | ");
	assert_pages(7, true, "1.2 2.2 3.2 4.2 5.0 5.2 9.0 | ");
}

static void a_list_fails_without_one_replica(void **unused)
{
	Serve__Query query = SERVE__QUERY__INIT;
	Serve__Page *page = NULL;

	call.query = &query;
	refuse(0, EHOSTUNREACH, 0);
	assert_int_equal(send_call("List", &call, &page), -EAGAIN);
	assert_string_equal(err.text, "from 1");
	call.query = NULL;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_id_names_its_replica),
		cmocka_unit_test_setup(
			a_call_goes_to_its_replica_alone_and_a_lost_one_is_not_missing, reset),
		cmocka_unit_test_setup(
			a_create_tries_each_replica_once_and_gives_the_weightiest_refusal, reset),
		cmocka_unit_test_setup(the_newest_of_a_name_counts_and_the_others_go, reset),
		cmocka_unit_test_setup(a_snapshot_replaces_its_namesake_on_another_replica, reset),
		cmocka_unit_test_setup(a_names_tags_span_replicas_and_need_them_all, reset),
		cmocka_unit_test_setup(a_keys_builds_stay_on_one_replica, reset),
		cmocka_unit_test_setup(a_builds_id_names_its_replica_where_its_base_must_be, reset),
		cmocka_unit_test_setup(a_create_that_may_have_happened_is_not_made_again, reset),
		cmocka_unit_test_setup(a_repeated_create_goes_where_the_first_went, reset),
		cmocka_unit_test_setup(a_signed_url_is_invalid_only_if_every_replica_says_so,
				       reset),
		cmocka_unit_test_setup(a_list_is_in_order_across_replicas_and_pages, reset),
		cmocka_unit_test_setup(a_list_fails_without_one_replica, reset),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
