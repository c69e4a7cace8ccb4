use postgres::error::SqlState;
use postgres::{Client, Config, NoTls};

use super::{secret_file, setting, unique};

pub struct Login {
    pub role: String,
    pub password: String,
}

pub fn port() -> u16 {
    setting("TEST_POSTGRES_PORT").parse().unwrap()
}

pub fn as_superuser(sql: &str) {
    let superuser = Login { role: "postgres".into(), password: setting("TEST_POSTGRES_PASSWORD") };
    superuser.connect().unwrap().batch_execute(sql).unwrap();
}

impl Login {
    /// runbound's own role, with the least privilege that `docs/providers.md` gives. Its name is inside the prefix.
    pub fn revoker() -> Self {
        Self::create("run_revoker_", "CREATEROLE IN ROLE pg_signal_backend")
    }

    /// A role that this one administers, as PostgreSQL 16 and later require.
    pub fn issue(&self, prefix: &str) -> Self {
        Self::create(prefix, &format!("ADMIN {}", self.quoted()))
    }

    pub fn create(prefix: &str, options: &str) -> Self {
        let login = Self { role: unique(prefix), password: unique("password-") };
        as_superuser(&format!("CREATE ROLE {} LOGIN PASSWORD '{}' {options}", login.quoted(), login.password));
        login
    }

    pub fn quoted(&self) -> String {
        format!("\"{}\"", self.role.replace('"', "\"\""))
    }

    pub fn connect(&self) -> Result<Client, postgres::Error> {
        Config::new()
            .host("127.0.0.1")
            .port(port())
            .dbname("postgres")
            .user(&self.role)
            .password(&self.password)
            .connect(NoTls)
    }

    pub fn works(&self) -> bool {
        let refusals = [SqlState::INVALID_AUTHORIZATION_SPECIFICATION, SqlState::INVALID_PASSWORD];
        let refused =
            |error: &postgres::Error| assert!(refusals.iter().any(|code| error.code() == Some(code)), "{error:?}");
        self.connect().inspect_err(refused).is_ok()
    }

    pub fn settings(&self) -> String {
        format!(
            "kind = 'postgres'\nurl = 'postgres://{}@127.0.0.1:{}/postgres'\npassword_file = {:?}\nprefixes = ['run_']\nca_file = {:?}\n",
            self.role,
            port(),
            secret_file(&self.password),
            setting("TEST_POSTGRES_CA"),
        )
    }
}
