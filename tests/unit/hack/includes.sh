#!/bin/bash
# Tests the lint's check of includes on a small tree of its own. Prints TAP.
set -u
CHECK=$(realpath "${0%/*}/../../../hack/lib/check-includes")
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
cd "$tree" || exit
mkdir -p lib/{base,json,core/x86,core/new,device/part,unlisted} agent
touch lib/{base,json,core,device,device/part,unlisted}/a.h lib/core/b.proto
cat >list <<'END'
[common]
lib/base:
lib/json: base
          <yajl/>
[trusted: common]
lib/core: base
[jailed: common]
lib/device/*: base
[guest: common]
agent: base
END
failed=0

# expect CLAIM FAULT LIST [FILE LINE]: the check's output has FAULT in it, or it passes if that is empty.
expect() {
	local output status=0
	(($# < 4)) || echo "$5" >"$4"
	output=$("$CHECK" "$3" "${@:4:1}") || status=$?
	if [[ $2 && $status == 1 && $output == *"$2"* ]] || [[ ! $2 && $status == 0 ]]; then
		echo "ok $1"
	else
		echo "not ok $1: status $status: $output"
		failed=1
	fi
}

expect 'a listed folder may be included' '' list lib/core/a.c '#include "base/a.h"'
expect 'one that is only above may not' 'lib/core/a.c:1:' list lib/core/a.c '#include "json/a.h"'
expect 'trusted code may not include jailed code' 'may not' list lib/core/a.c '#include "device/part/a.h"'
expect 'nor by a relative path' 'may not' list lib/core/a.c '#include "../device/a.h"'
expect 'nor in angle brackets' 'may not' list lib/core/a.c '# include <device/a.h>'
expect "the agent may not include the host's generated headers" 'may not' list agent/a.c '#include "core/b.pb-c.h"'
expect 'imports count as includes' 'may not' list lib/base/a.proto 'import "core/b.proto";'
expect 'a library may be included where it is named' '' list lib/json/a.c '#include <yajl/yajl_gen.h>'
expect 'and nowhere else' 'may not' list lib/core/a.c '#include <yajl/yajl_gen.h>'
expect 'a folder that is not listed fails' 'not listed' list lib/unlisted/a.c ''
expect 'and may not be included' 'may not' list lib/core/a.c '#include "unlisted/a.h"'
expect 'a subfolder needs a line of its own' 'not listed' list lib/core/new/a.c ''
expect 'unless it is under a star' '' list lib/device/part/a.c '#include "device/a.h"'
expect "or is an architecture's" '' list lib/core/x86/a.c '#include "core/a.h"'
expect 'the list cannot let the agent use the host' 'agent is guest' <(sed '$s/$/ core/' list)
expect 'the list cannot hold a circle' 'must be listed above' <(sed 's|^lib/base:|& json|' list)
exit "$failed"
