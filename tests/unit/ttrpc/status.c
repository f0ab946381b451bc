#include "ttrpc/wire.h"
#include "unit.h"

#define GRPC_NOT_FOUND 5
#define GRPC_UNAVAILABLE 14

static struct bh_err receive(Ttrpc__Status status)
{
	struct bh_err err;

	status.message = "text";
	assert_true(wire_status_to_error(&status, &err) < 0);
	assert_true(err.from_peer);
	return err;
}

static void kind_reason_and_errno_cross(void **unused)
{
	struct bh_err err = { EACCES, BH_ERR_PROGRAM_NOT_EXECUTABLE, BH_REASON_LAUNCH_FAILED };
	Ttrpc__Status status = TTRPC__STATUS__INIT;

	wire_status_from_error(&err, &status);
	err = receive(status);
	assert_int_equal(err.code, EACCES);
	assert_int_equal(err.kind, BH_ERR_PROGRAM_NOT_EXECUTABLE);
	assert_int_equal(err.reason, BH_REASON_LAUNCH_FAILED);
}

static void older_peers_exchange_grpc_codes(void **unused)
{
	struct bh_err err = receive((Ttrpc__Status){ .code = GRPC_NOT_FOUND });
	Ttrpc__Status status = TTRPC__STATUS__INIT;

	assert_int_equal(err.code, ESRCH);
	assert_int_equal(err.kind, BH_ERR_UNKNOWN);
	wire_status_from_error(&err, &status);
	assert_int_equal(status.code, GRPC_NOT_FOUND);
}

static void a_peer_cannot_pass_for_the_transport(void **unused)
{
	struct bh_err err =
		receive((Ttrpc__Status){ .error_number = ENOTCONN, .kind = BH_ERR_TRANSPORT });

	assert_int_equal(err.code, EREMOTEIO);
	assert_int_equal(err.kind, BH_ERR_INTERNAL);
	assert_int_equal(receive((Ttrpc__Status){ .code = GRPC_UNAVAILABLE }).code, EREMOTEIO);
	assert_int_equal(receive((Ttrpc__Status){ .error_number = ETIMEDOUT }).code, ETIME);
}

static void numbers_out_of_range_are_replaced(void **unused)
{
	struct bh_err err = receive((Ttrpc__Status){
		.error_number = UINT32_MAX, .kind = BH_ERR_KIND_COUNT, .reason = BH_REASON_COUNT });

	assert_int_equal(err.code, EIO);
	assert_int_equal(err.kind, BH_ERR_INTERNAL);
	assert_int_equal(err.reason, BH_REASON_NONE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(kind_reason_and_errno_cross),
		cmocka_unit_test(older_peers_exchange_grpc_codes),
		cmocka_unit_test(a_peer_cannot_pass_for_the_transport),
		cmocka_unit_test(numbers_out_of_range_are_replaced),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
