# bulkhead diff and bulkhead undo, and what `do` keeps from a command when root runs it. There is
# more in long/undo.bats.

load lib/helpers

@test "do shows root none of the host's private files, and undo puts back a run once it has ended" {
	mkdir -p workspace/{.git,app} host/closed
	cd workspace
	touch ../host/{open,secret,closed/file} own
	chmod o= ../host/{secret,closed} own
	echo one | tee .git/HEAD >notes
	echo KEY=1 >app/.env
	head -c 9M /dev/urandom >log
	before=$(find . -type f -exec cksum {} + | sort)
	mount --bind ../host /usr/local/src
	mkfifo ../input ../output
	rt "do" --undo-limit 1m -- sh -c 'rm -r .git; echo two >notes; echo more >>log; mv app web
		echo $(ls -A /usr/local/src; ls own /usr/local/src/secret /usr/local/src/closed/file)
		read -r _' <../input >../output 3>&- &
	exec {input}>../input {output_fd}<../output
	read -r -u "$output_fd" shown
	run -1 rt undo
	echo >&"$input"
	wait $!
	umount /usr/local/src
	assert_equal "$shown" 'open own'
	assert_contains "$output" "is still going on in $PWD"

	run -0 rt diff
	assert_contains "$output" $'changed notes\n@@ -1 +1 @@\n-one\n+two'
	assert_contains "$output" '(moved to web/.env)'
	[[ $output != *KEY* ]]
	rt undo
	assert_equal "$(find . -type f -exec cksum {} + | sort)" "$before"
}
