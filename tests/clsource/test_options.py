from tuner.model.options import include_folders, source_hash, split_options, without_includes, without_macros


def test_the_hash_ignores_spelling_but_not_meaning():
    plain = source_hash("a\nb\n", "-DX=1 -DY=2")
    assert source_hash("\ufeffa\r\nb", "-D Y=2  -DX=1 -I '/some where/cl'") == plain
    assert source_hash("a\nb", "-DX=1 -DY=3") != plain
    assert source_hash("a\nc", "-DX=1 -DY=2") != plain
    assert source_hash("", "-DX=1 -DX=2") != source_hash("", "-DX=2 -DX=1")


def test_macros_are_removed_only_if_their_values_match():
    assert without_macros("-DR=2 -D V=4", {"V": 4}) == "-DR=2"
    assert without_macros("-DR=2 -DV=44", {"V": 4}) is None


def test_an_include_folder_may_hold_spaces():
    options = r"""-I my\ parts -I"a b" -I 'c d' -I C:\lib\ -DX"""
    assert include_folders(options) == ["my parts", "a b", "c d", "C:\\lib\\"]
    assert without_includes(options) == "-DX"


def test_other_options_split_as_stored_hashes_assume():
    assert split_options(r"-DX=a\ b") == ["-DX=a\\", "b"]
