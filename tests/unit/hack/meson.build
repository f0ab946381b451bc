test('hack-includes', find_program('includes.sh'))
