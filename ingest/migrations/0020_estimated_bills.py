from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("ingest", "0019_lanes_and_prices")]
    operations = [
        # Zero is right, as no stored result is marked. AddField would copy the table on SQLite, and lose WITHOUT ROWID.
        migrations.RunSQL(
            f"ALTER TABLE ingest_{model} ADD COLUMN {name} double precision NOT NULL DEFAULT 0",
            state_operations=[migrations.AddField(model, name, models.FloatField())],
        )
        for model in ("trafficrollup", "tagtrafficrollup")
        for name in ("cost_estimated", "output_estimated")
    ]
