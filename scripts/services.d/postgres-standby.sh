# A streaming standby of the server at POSTERN_TEST_DATABASE_URL.
load postgres
variable=''
after=postgres

create_data() {
	"${unprivileged[@]}" pg_basebackup --dbname="$POSTERN_TEST_DATABASE_URL" -D "$dir/data" \
		--write-recovery-conf --checkpoint=fast --no-sync --no-manifest
	# A standby that is promoted must not wait for the primary's synchronous standbys.
	sed -i /^synchronous_standby_names/d "$dir/data/postgresql.auto.conf"
}
