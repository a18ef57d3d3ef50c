-- Redis runs Lua 5.1.
std = 'lua51'
read_globals = {'redis', 'KEYS', 'ARGV'}
max_line_length = 125

-- The lock script is one program in several files; see store/redisstore/script.go.
-- A file may use the locals of those that come before it or include it. Its tests
-- check the whole program, in which no name may be left undefined.
files['store/redisstore'] = {
  ignore = {
    '11[123]', -- a name from another file, or a constant
    '2[123]1', '241', '311', -- a local that only other files use
  },
}
