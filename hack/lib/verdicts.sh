# Reads the results of a row of hack/matrix from its logs.
# shellcheck shell=bash

# verdicts FOLDER: prints each test's last result, as VERDICT, PLACE, FILE and NAME with tabs between.
# The verdict is passed, failed or skipped, or unreached for a whole file that never ran to its end.
#
# FOLDER/plan lists the places and files, and FOLDER/ATTEMPT/PLACE-JOB.log holds a job's TAP.
verdicts() {
	local logs
	mapfile -t logs < <(find "$1" -name '*.log' | sort -V)
	awk -v OFS='\t' '
		FILENAME ~ /\/plan$/ { planned[$0]; order[++count] = $0; next }
		FNR == 1 {
			place = FILENAME
			sub(/.*\//, "", place)
			partial = place ~ /-failed.log$/
			sub(/-.*/, "", place)
		}
		/^# [^ ]+$/ && (place OFS $2) in planned { file = place OFS $2; left = -1 }
		# A run of a whole file replaces the last, some of whose tests may have gone.
		/^1\.\.[0-9]+$/ {
			left = substr($0, 4) + 0
			if (!partial)
				delete finished[file]
			for (test in last)
				if (!partial && index(test, file OFS) == 1)
					delete last[test]
		}
		/^(not )?ok [0-9]+ / {
			verdict = /^not/ ? "failed" : / # skip/ ? "skipped" : "passed"
			sub(/^(not )?ok [0-9]+ /, "")
			sub(/( in [0-9]+ms)?( # (skip|timeout).*)?$/, "")
			# What fails around the tests spoils the whole file.
			if (/^(setup|teardown)_file failed$/) {
				delete finished[file]
				left = -1
				next
			}
			last[file OFS $0] = verdict
			if (--left == 0 && !partial)
				finished[file]
		}
		END {
			for (test in last)
				print last[test], test | "sort"
			close("sort")
			for (i = 1; i <= count; i++)
				if (!(order[i] in finished))
					print "unreached", order[i]
		}' "$1/plan" "${logs[@]}"
}
