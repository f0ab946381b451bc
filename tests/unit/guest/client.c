#include "unit.h"

#include <sys/socket.h>

#include "guest/client.h"
#include "ttrpc/wire.h"

static void the_agents_refusal_of_a_network_is_fit_for_a_terminal(void **unused)
{
	bh_auto(agent_client_freep) struct agent_client *agent = NULL;
	bh_auto(bh_buf_free) struct bh_buf frame = { 0 };
	Ttrpc__Response response = TTRPC__RESPONSE__INIT;
	Ttrpc__Status status = TTRPC__STATUS__INIT;
	struct bh_err err;
	int pair[2];

	status.code = wire_code_from_errno(EINVAL);
	status.message = "\033[2J\rgone";
	response.status = &status;
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	assert_int_equal(wire_append(&frame, WIRE_RESPONSE, 1, &response), 0);
	assert_int_equal(bh_write_all(pair[1], frame.data, frame.size), 0);
	agent = agent_client_new(pair[0], NULL);

	assert_int_equal(agent_configure_network(agent, NULL, &err), -EINVAL);
	assert_string_equal(err.text, "?[2J?gone");
	close(pair[1]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_agents_refusal_of_a_network_is_fit_for_a_terminal),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
