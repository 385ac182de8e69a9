from execcritic.settings import load_settings


def test_a_secret_loses_the_newline_of_the_file_that_it_came_from(monkeypatch):
    monkeypatch.setenv("EXECCRITIC_API_KEY", "key\n")
    monkeypatch.setenv("EXECCRITIC_KAFKA__PASSWORD", "word\r\n")
    settings = load_settings()
    assert settings.endpoint("test").api_key.get_secret_value() == "key"
    assert settings.kafka.password.get_secret_value() == "word"
