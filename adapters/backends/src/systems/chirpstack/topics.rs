//! ChirpStack's templates for its topics, such as `application/{{application_id}}/…`.

pub const EVENTS: &str = "application/{{application_id}}/device/{{dev_eui}}/event/{{event}}";
pub const COMMANDS: &str = "application/{{application_id}}/device/{{dev_eui}}/command/{{command}}";

pub struct Template(Vec<Level>);

enum Level {
    Text(String),
    Application,
    Device,
    /// `{{event}}` or `{{command}}`.
    Kind,
}

/// What a topic has in the places of a template; empty where the template has no such place.
#[derive(Clone, Copy, Default)]
pub struct Places<'a> {
    pub application: &'a str,
    pub device: &'a str,
    pub kind: &'a str,
}

impl Template {
    /// `kind` is `event` or `command`.
    pub fn parse(kind: &str, text: &str) -> Result<Self, String> {
        let level = |text: &str| {
            let name = text.strip_prefix("{{").and_then(|it| it.strip_suffix("}}"));
            match name.map(str::trim) {
                Some("application_id") => Ok(Level::Application),
                Some("dev_eui") => Ok(Level::Device),
                Some(name) if name == kind => Ok(Level::Kind),
                None if !text.contains(['{', '}', '+', '#', '$']) => Ok(Level::Text(text.into())),
                _ => Err(format!(
                    "`{kind}_topic` has the level {text:?}; a level is plain text, or one of \
                     {{{{application_id}}}}, {{{{dev_eui}}}} and {{{{{kind}}}}}"
                )),
            }
        };
        let levels: Vec<_> = text.split('/').map(level).collect::<Result<_, _>>()?;
        if kind == "event" && !levels.iter().any(|level| matches!(level, Level::Kind)) {
            return Err("`event_topic` needs {{event}}, which tells the events apart".into());
        }
        Ok(Self(levels))
    }

    pub fn fill(&self, places: Places<'_>) -> String {
        let levels = self.0.iter().map(|level| match level {
            Level::Text(text) => text.as_str(),
            Level::Application => places.application,
            Level::Device => places.device,
            Level::Kind => places.kind,
        });
        levels.collect::<Vec<_>>().join("/")
    }

    pub fn places<'a>(&self, topic: &'a str) -> Places<'a> {
        let mut places = Places::default();
        for (level, text) in self.0.iter().zip(topic.split('/')) {
            match level {
                Level::Text(_) => {}
                Level::Application => places.application = text,
                Level::Device => places.device = text,
                Level::Kind => places.kind = text,
            }
        }
        places
    }
}
